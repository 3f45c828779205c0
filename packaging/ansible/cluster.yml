# ansible-playbook -i INVENTORY cluster.yml; see docs/cluster.md.
- name: Set up hermes-units
  hosts: hermes_controller:hermes_nodes
  become: true
  gather_facts: false
  roles:
    - hermes_units

- name: Set up munge, Slurm and the store
  hosts: hermes_controller:hermes_nodes
  become: true
  gather_facts: true
  gather_subset: [min]
  any_errors_fatal: true
  roles:
    - hermes_units_cluster
