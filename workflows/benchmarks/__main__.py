import argparse

from workflows.benchmarks.running import BENCHMARKS, describe_machine, plot, run_apart

if __name__ == "__main__":
    parser = argparse.ArgumentParser(epilog=f"benchmarks: {', '.join(BENCHMARKS)}")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--plot", help="draw the results against their goals to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(describe_machine(), flush=True)
    outcomes = [outcome for name in arguments.names or BENCHMARKS for outcome in run_apart(name)]
    if arguments.plot:
        plot(outcomes, arguments.plot)
