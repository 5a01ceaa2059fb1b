// The six workloads of `gabion bench blocks`, on gabion.hpp. They give the same checksums.
// Usage: workloads WORKLOAD [--blocks N] [--rounds R] [--bytes B] [--threads T]
//                           [--resident-blocks L] [--spill-dir D]

#include <gabion.hpp>

#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <map>

using gabion::BlockId;
using gabion::Link;
using gabion::Neighbor;
using gabion::Span;
using Word = std::uint64_t;

struct Options {
  std::string workload;
  Word blocks, rounds, bytes;
  // On the periodic cube of blocks, or 0 without one.
  Word neighbors;
  // Over all ranks. 0 keeps every block in memory.
  Word resident = 0;
  Word threads = 1;
  const char *spill_dir = nullptr;

  bool is(const char *name) const { return workload == name; }
  std::size_t words() const { return bytes / sizeof(Word); }
  BlockId side() const { return std::lround(std::cbrt(blocks)); }
};

static Word mix(Word x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

static Word seed(Word id, Word index) { return mix((id << 32) + index); }

static Word digest(const Word *words, std::size_t count) {
  Word sum = 0;
  for (std::size_t i = 0; i < count; i++) {
    sum += words[i] ^ i;
  }
  return sum;
}

struct Block {
  Word sum = 0;
  std::vector<Word> words;

  auto fields() { return std::tie(sum, words); }

  // Ends a round, by adding the new sum to every `stride`-th word.
  void absorb(Link &link, std::size_t stride) {
    link.receive<Word>([&](const Neighbor &from, Span<const Word> face) {
      sum += mix(digest(face.data(), face.size()) + from.block);
    });
    const Word added = sum = mix(sum);
    for (std::size_t i = 0; i < words.size(); i += stride) {
      words[i] += added;
    }
  }
};

using Master = gabion::Master<Block>;

// One pass ends a round and starts the next, so a spilled block is loaded once a round.
static void halo(Master &master, const Options &o) {
  const std::size_t face = o.words() / (o.is("out-of-core") ? 128 : 1);
  const std::size_t stride = o.is("out-of-core") ? 1 : face;
  auto step = [&](Block &block, Link &link, Word round) {
    if (round > 0) {
      block.absorb(link, stride);
    }
    if (round < o.rounds) {
      link.scatter(Span(block.words.data(), o.neighbors * face));
    }
  };
  if (o.is("halo-large")) {
    return master.iterate(o.rounds + 1, step);
  }
  for (Word round = 0; round <= o.rounds; round++) {
    master.for_each([&](Block &block, Link &link) { step(block, link, round); });
    if (round < o.rounds) {
      master.exchange();
    }
  }
}

static void all_to_all(Master &master, const Options &o) {
  for (Word round = 0; round < o.rounds; round++) {
    master.all_to_all(gabion::Schedule(o.blocks), [&](Block &block, Link &link) {
      if (round > 0) {
        block.absorb(link, o.words());
      }
      for (BlockId to = 0; to < o.blocks; to++) {
        link.send(to, Span(&block.words[to * o.words()], o.words()));
      }
    });
  }
  master.for_each([&](Block &block, Link &link) { block.absorb(link, o.words()); });
}

// The half that leaves is computed straight into its message.
static void swap_step(Block &block, Link &link, const gabion::Step &step) {
  const std::size_t count = block.words.size();
  const gabion::Range part = step.part(count);
  Word *words = block.words.data();
  auto deal = [&](auto word_at) {
    auto fill = [&](Word *out, gabion::Range range) {
      for (std::size_t i = range.start; i < range.end; i++) {
        out[i - range.start] = word_at(i);
      }
    };
    for (BlockId to : step.outgoing()) {
      const gabion::Range half = step.portion(count, to);
      if (to == link.id()) {
        fill(words + half.start, half);
      } else {
        link.send_with<Word>(to, half.end - half.start, [&](auto out) { fill(out.data(), half); });
      }
    }
    if (step.is_last()) {
      fill(words + part.start, part);
      block.sum = mix(block.sum + digest(words + part.start, part.end - part.start));
    }
  };
  if (step.round() == 0) {
    deal([sum = block.sum](std::size_t i) { return sum ^ i; });
  }
  link.receive<Word>([&](const Neighbor &, Span<const Word> theirs) {
    deal([=](std::size_t i) { return words[i] + theirs[i - part.start]; });
  });
}

static void swap_reduce(Master &master, const Options &o) {
  const auto schedule = gabion::Schedule(o.blocks, 2).distant_first().without_barrier();
  for (Word round = 0; round < o.rounds; round++) {
    master.reduce(gabion::Pattern::swap, schedule, swap_step);
  }
}

// A block's one word says that it has begun.
static void iexchange(Master &master, const Options &o) {
  struct Token {
    Word value, hops;
  };
  master.iexchange([&](Block &block, Link &link) {
    thread_local std::array<std::vector<Token>, 6> own_leaving;
    auto &leaving = own_leaving;
    Word id = link.id(), sum = block.sum;
    auto visit = [&](Token token) {
      const Word value = mix(token.value + id);
      sum += value;
      if (token.hops > 0) {
        leaving[value % 6].push_back({value, token.hops - 1});
      }
    };
    for (Word i = 0; block.words.empty() && i < o.bytes / sizeof(Token); i++) {
      visit({seed(id, i), o.rounds});
    }
    block.words.resize(1);
    link.receive<Token>([&](auto &, auto all) { std::for_each(all.begin(), all.end(), visit); });
    block.sum = sum;
    for (std::size_t j = 0; j < leaving.size(); j++) {
      if (!leaving[j].empty()) {
        link.send_to_neighbor(j, leaving[j]);
        leaving[j].clear();
      }
    }
    return gabion::Progress::idle;
  });
}

static std::vector<BlockId> neighbors_of(BlockId id, const Options &o) {
  std::vector<BlockId> all;
  const BlockId n = o.side();
  for (BlockId code = 0; code < 27 && o.neighbors > 0; code++) {
    const BlockId x = code % 3, y = code / 3 % 3, z = code / 9;
    const int distance = (x != 1) + (y != 1) + (z != 1);
    auto moved = [n](BlockId place, BlockId step) { return (place + n + step - 1) % n; };
    if (distance == 1 || (distance > 1 && o.neighbors == 26)) {
      all.push_back(moved(id, x) + n * (moved(id / n, y) + n * moved(id / n / n, z)));
    }
  }
  return all;
}

static Block new_block(BlockId id, const Options &o) {
  const Word face_count = o.is("all-to-all") ? o.blocks : o.workload[0] == 'h' ? o.neighbors : 1;
  Block block{mix(id), std::vector<Word>(o.is("iexchange") ? 0 : o.words() * face_count)};
  for (std::size_t i = 0; i < block.words.size(); i++) {
    block.words[i] = seed(id, i);
  }
  return block;
}

static void require(bool condition, const std::string &problem) {
  if (!condition) {
    throw std::invalid_argument(problem);
  }
}

static Options parse(int argc, char **argv) {
  Options o{};
  for (const Options &known : {Options{"halo-small", 4096, 8, 64, 26},
                               {"halo-large", 64, 20, 1 << 20, 6},
                               {"swap-reduce", 64, 20, 4 << 20, 0},
                               {"all-to-all", 256, 20, 256, 0},
                               {"iexchange", 64, 2000, 4096, 6},
                               {"out-of-core", 64, 2, 16 << 20, 6, 8}}) {
    o = argc > 1 && known.is(argv[1]) ? known : o;
  }
  require(!o.workload.empty() && argc % 2 == 0, "name a workload, and give each option a value");
  const std::map<std::string, Word *> numbers = {{"--blocks", &o.blocks},
                                                 {"--rounds", &o.rounds},
                                                 {"--bytes", &o.bytes},
                                                 {"--threads", &o.threads},
                                                 {"--resident-blocks", &o.resident}};
  for (int i = 2; i < argc; i += 2) {
    const std::string flag = argv[i];
    require(numbers.count(flag) > 0 || flag == "--spill-dir", "no such option: " + flag);
    if (flag == "--spill-dir") {
      o.spill_dir = argv[i + 1];
    } else {
      *numbers.at(flag) = std::stoul(argv[i + 1]);
      require(*numbers.at(flag) > 0, flag + " needs a positive integer");
    }
  }
  const Word n = o.side(), unit = o.is("swap-reduce") ? 8 * o.blocks : o.resident ? 1024 : 16;
  require(o.neighbors == 0 || (n >= 3 && n * n * n == o.blocks),
          "--blocks must be a cube, 27 or more");
  require(!o.is("swap-reduce") || !(o.blocks & (o.blocks - 1)), "--blocks must be a power of two");
  require(o.bytes % unit == 0, "--bytes must be a multiple of " + std::to_string(unit));
  return o;
}

int main(int argc, char **argv) try {
  const Options o = parse(argc, argv);
  gabion::World world;
  gabion::MasterOptions options;
  options.thread_count = o.threads;
  options.spill_dir = o.spill_dir;
  options.resident_block_count =
      o.resident ? std::max<Word>(1, o.resident / world.rank_count()) : 0;
  Master master(world, options);
  auto link = [&](BlockId id) { return neighbors_of(id, o); };
  master.add_all(o.blocks, link, [&](BlockId id) { return new_block(id, o); });

  const std::map<std::string, void (*)(Master &, const Options &)> others = {
      {"swap-reduce", swap_reduce}, {"all-to-all", all_to_all}, {"iexchange", iexchange}};
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  (others.count(o.workload) > 0 ? others.at(o.workload) : halo)(master, o);
  world.barrier();
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  auto term = [&](const Block &own) {
    return mix(own.sum + digest(own.words.data(), o.is("swap-reduce") ? 0 : own.words.size()));
  };
  const Word checksum = master.all_reduce(term, std::plus<>());
  if (world.rank() == 0) {
    std::printf(R"({"workload":"%s","seconds":%.6f,"checksum":"%016)" PRIx64 "\"}\n",
                o.workload.c_str(), seconds.count(), checksum);
  }
} catch (const std::exception &error) {
  std::fprintf(stderr, "workloads: %s\n", error.what());
  return 1;
}
