# shellcheck shell=bash
# Stands in for the programs that the manual's examples call, so that they use the build of the
# tests. The current folder plays the checkout, and its `target/release` is that build.

user_home=$HOME
HOME=$PWD
PATH=$PWD/target/release:$PATH

# An example may leave a service running.
trap 'jobs -p | xargs --no-run-if-empty kill; wait' EXIT

real_cargo() {
    HOME=$user_home "$CARGO" "$1" --locked --manifest-path "$WORKSPACE/Cargo.toml" "${@:2}"
}

cargo() {
    case $* in
    test) ;;
    "run -- "*) gabion "${@:3}" ;;
    "run --example "*) real_cargo run "${@:2}" ;;
    "build --release "*) real_cargo build "${@:3}" ;;
    "xtask install "*)
        local built=$PWD/target/release/deps
        (cd "$WORKSPACE" && HOME=$user_home "$CARGO" "$@" --built "$built")
        ;;
    *)
        echo "there is no stand-in for: cargo $*" >&2
        return 1
        ;;
    esac
}

mpirun() {
    if [[ $1 == --with-ft ]]; then
        mpirun_5 "$@"
    else
        system_mpirun "$@"
    fi
}

# Slurm's own options are dropped.
srun() {
    while [[ $1 == --* ]]; do
        shift
    done
    mpirun -n 2 "$@"
}
