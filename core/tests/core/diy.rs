//! Grids and assigners against DIY's own answers.

use gabion_core::Rank;
use gabion_core::blocks::{Assigner, BlockId, Bounds, Coordinate, Grid, GridError};
use serde_json::{Value, json};

fn golden(name: &str) -> Vec<Value> {
    let path = format!("{}/../../shared/diy/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(&path).expect(&path)).unwrap()
}

fn axes<T, const D: usize>(list: &Value, read: impl Fn(&Value) -> Option<T>) -> [T; D] {
    std::array::from_fn(|axis| read(&list[axis]).unwrap())
}

/// Returns what we do where DIY's answer is not ours.
fn refusal(name: &str) -> Option<GridError> {
    match name {
        "i1_ghost_wider_than_block" => Some(GridError::GhostsTooWide { block_count: 6 }),
        "i1_too_many_blocks" | "i1_too_many_blocks_share_face" | "i1_too_many_blocks_fixed" => {
            Some(GridError::NoRoom { block_count: 8 })
        }
        "i2_divs_not_dividing" => Some(GridError::Divisions { product: 3, block_count: 8 }),
        "i2_divs_product_too_small" => Some(GridError::Divisions { product: 4, block_count: 8 }),
        _ => None,
    }
}

fn check<C: Coordinate, const D: usize>(case: &Value, read: fn(&Value) -> Option<C>) {
    let (name, input) = (case["name"].as_str().unwrap(), &case["input"]);
    // DIY's integer boxes include their upper corner.
    let bounds = |pair: &Value| Bounds::<C, D> {
        min: axes(&pair[0], read),
        max: axes(&pair[1], read).map(|max| max + C::POINT),
    };
    let domain = bounds(&input["domain"]);
    let grid = Grid::over(domain)
        .blocks(input["nblocks"].as_u64().unwrap() as u32)
        .divisions(axes(&input["divisions"], Value::as_u64).map(|count| count as u32))
        .ghosts_by_axis(axes(&input["ghosts"], read))
        .periodic(axes(&input["wrap"], Value::as_bool))
        .shared_faces(axes(&input["share_face"], Value::as_bool))
        .decompose();
    assert_eq!(grid.as_ref().err(), refusal(name).as_ref(), "{name}");
    let Ok(grid) = grid else { return };
    assert_eq!(grid.cell(BlockId(grid.block_count() - 1)).core.max, domain.max, "{name}");
    if name == "i2_feasible_but_refused" {
        return assert_eq!(grid.divisions()[..], [4, 3]);
    }
    assert_eq!(json!(grid.divisions()[..]), case["divisions"], "{name}");
    // We spread a remainder evenly, so those boxes differ. The grid's property test covers them.
    let is_even = !case["suspect"].to_string().contains("uneven");
    let tolerance = if input["coord"] == "f32" { 1e-6 } else { 1e-15 };
    for (id, block) in (0..).map(BlockId).zip(case["blocks"].as_array().unwrap()) {
        let (cell, link) = (grid.cell(id), grid.link(id));
        let edges = link.neighbors().iter();
        let edges = edges.map(|n| json!([n.block().0, n.direction::<D>()[..], n.wrap::<D>()[..]]));
        assert_eq!(edges.collect::<Value>(), block["neighbors"], "{name} {id}");
        assert_eq!(json!(cell.position[..]), block["coords"], "{name} {id}");
        for (ours, key) in [(cell.core, "core"), (cell.bounds, "bounds")] {
            let theirs = bounds(&block[key]);
            let mut pairs = ours.min.iter().zip(theirs.min).chain(ours.max.iter().zip(theirs.max));
            let agrees = pairs.all(|(&a, b)| (a - b).to_f64().abs() <= tolerance);
            assert!(agrees || !is_even, "{name} {id} {key}: {ours:?} is not {theirs:?}");
        }
    }
    for point in case["points"].as_array().into_iter().flatten() {
        let place = axes(&point["p"], read);
        let home = grid.block_at(place).map_or(-1, |id| i64::from(id.0));
        assert_eq!(json!(home), point["gid"], "{name} {point}");
        let mut theirs: Vec<i64> = serde_json::from_value(point["gids"].clone()).unwrap();
        // DIY loses the upper end of a real domain.
        theirs.extend((home >= 0).then_some(home));
        theirs.sort_unstable();
        theirs.dedup();
        let ours: Vec<i64> = grid.blocks_at(place).iter().map(|id| id.0.into()).collect();
        assert_eq!(ours, theirs, "{name} {point}");
    }
}

fn check_any<C: Coordinate>(case: &Value, read: fn(&Value) -> Option<C>) {
    let by_dimension = [check::<C, 1>, check::<C, 2>, check::<C, 3>, check::<C, 4>];
    by_dimension[case["input"]["dim"].as_u64().unwrap() as usize - 1](case, read);
}

#[test]
#[ignore = "needs ../shared"]
fn grids_match_diy_except_where_diy_is_wrong() {
    let cases = golden("decompositions");
    assert_eq!(cases.len(), 28);
    for case in &cases {
        match case["input"]["coord"].as_str().unwrap() {
            "i32" | "i64" => check_any(case, Value::as_i64),
            _ => check_any(case, Value::as_f64),
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn assigners_match_diy() {
    let cases = golden("assigners");
    assert_eq!(cases.len(), 10);
    for case in &cases {
        let count = |key: &str| case["input"][key].as_u64().unwrap() as u32;
        let (ranks, blocks) = (count("nranks"), count("nblocks"));
        let is_contiguous = case["input"]["type"] == "contiguous";
        let rule =
            if is_contiguous { Assigner::contiguous(blocks) } else { Assigner::round_robin() };
        let owners = (0..blocks).map(|id| rule.rank_of(BlockId(id), ranks).unwrap().0);
        assert_eq!(owners.collect::<Value>(), case["rank_of_gid"]);
        let ids = |rank| rule.blocks_of(Rank(rank), ranks, blocks).iter().map(|id| id.0).collect();
        assert_eq!((0..ranks).map::<Value, _>(ids).collect::<Value>(), case["local_gids"]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn schedules_have_diys_partners() {
    use gabion_core::blocks::{Partners, Pattern, Schedule};
    let cases = golden("partners");
    assert_eq!(cases.len(), 10);
    for case in cases {
        let (input, ids) = (&case["input"], |all: Partners| Vec::from_iter(all.map(|id| id.0)));
        let divisions = [0, 1, 2].map(|axis| input["divisions"][axis].as_u64().unwrap_or(1) as u32);
        let schedule = Schedule::for_grid(divisions, input["k"].as_u64().unwrap() as u32);
        let schedule =
            if input["contiguous"] == true { schedule } else { schedule.distant_first() };
        let patterns = [Pattern::Merge, Pattern::Swap, Pattern::AllReduce, Pattern::Broadcast];
        for (pattern, key) in patterns.into_iter().zip(["merge", "swap", "all_reduce", "broadcast"])
        {
            let round = |round| {
                let step = |id| {
                    schedule
                        .step(pattern, round, BlockId(id))
                        .map(|step| json!([id, ids(step.incoming()), ids(step.outgoing())]))
                };
                Value::from_iter((0..schedule.block_count()).filter_map(step))
            };
            assert_eq!(
                Value::from_iter((0..=schedule.exchange_count(pattern)).map(round)),
                case[key],
                "{} {key}",
                case["name"]
            );
        }
    }
}
