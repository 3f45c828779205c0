# ansible-playbook -i INVENTORY site.yml
- name: Set up the collector, before anything uploads to it
  hosts: hermes_collector
  become: true
  gather_facts: false
  roles:
    - hermes_units_collector

# The collector needs the package too, for `list --journal-dir` and `postmortem`.
- name: Set up hermes-units
  hosts: hermes_hosts:hermes_collector
  become: true
  gather_facts: false
  roles:
    - hermes_units
