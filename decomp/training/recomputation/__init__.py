"""`fit_memory`: trading time for memory, by computing values again instead of keeping them.

tasks       what the native backend stores, with its size, its cost and what it is made from
schedules   the memory that an order of tasks takes, where a task may run more than once
ordering    a better order, with no repeats
search      which tasks to repeat, for a budget
rewriting   from a schedule back to a graph
fitting     tries budgets, and measures each graph as the backend would
"""
