# The accounts that submit and run tasks. Each must exist with the same uid on every host, and gets a store of its own.
hermes_units_accounts: []

# How many runs a node takes at once. Agents mostly wait, so this need not be its number of cores.
hermes_units_cluster_slots: 4

# The name or address at which the other hosts reach this one.
hermes_units_cluster_address: "{{ ansible_host | default(inventory_hostname) }}"

# Seconds of silence after which Slurm gives a node up. Its runs then read `unknown`, and are stopped if it comes back.
hermes_units_cluster_node_timeout: 600

# Seconds between a node's looks at its pause file.
hermes_units_cluster_health_interval: 10

# More lines for slurm.conf, such as further partitions.
hermes_units_cluster_extra_conf: []

# The folder of the stores, on the controller.
hermes_units_cluster_stores: /var/lib/hermes-units-store
