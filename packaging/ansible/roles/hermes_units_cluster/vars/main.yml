hermes_units_cluster_controller: "{{ groups.hermes_controller | first }}"
hermes_units_cluster_is_controller: "{{ inventory_hostname == hermes_units_cluster_controller }}"
hermes_units_cluster_is_node: "{{ inventory_hostname in groups.hermes_nodes }}"
hermes_units_cluster_main: "{{ hostvars[hermes_units_cluster_controller] }}"
