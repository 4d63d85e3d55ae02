"""Plain C99: the same stages as the native backend's, printed as the scalar loops that a person would write.

backend     what the printer takes, and the lowerings that lead there
staging     sums, products and convolutions as simple loop nests
steps       which stages share a nest
syntax      C expressions, types and literals
operations  each elementwise operation
sizes       sizes as C, and the checks that keep them from overflowing
places      a nest's counters, addresses and guards
nests       a nest's statements
helpers     the fixed functions of `helpers.c.in`, of which a file gets those that it calls
control     loops and branches
workspace   where each temporary lies
graph_code  a function for each nest, and the calls that run them
"""
