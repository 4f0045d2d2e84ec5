"""The benchmarks behind `make bench`. Every figure is compared with others from the same run.

`__main__` lists the suites, each of which is a module or a package. Most measure contenders:
nakadipy in some configuration, another library, or a bare loop that shows the machine's limit.
`harness` runs a contender in a process of its own and prints the tables, and `meter` takes the
measurements inside that process.
"""
