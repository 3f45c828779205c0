- name: Note what the other hosts need to know of this one
  ansible.builtin.set_fact:
    hermes_units_cluster_host:
      name: "{{ ansible_facts.hostname }}"
      address: "{{ hermes_units_cluster_address }}"
      slots: "{{ hermes_units_cluster_slots }}"

- name: Look up the accounts
  ansible.builtin.getent:
    database: passwd

- name: Check that the hosts can form one cluster
  ansible.builtin.assert:
    that:
      - item in ansible_facts.getent_passwd
      - ansible_facts.getent_passwd[item][1] == hermes_units_cluster_main.ansible_facts.getent_passwd[item][1]
      - ansible_facts.distribution_major_version == hermes_units_cluster_main.ansible_facts.distribution_major_version
    fail_msg: "Every host needs the controller's release of Debian, and the account {{ item }} with the same uid."
    quiet: true
  loop: "{{ hermes_units_accounts }}"

- name: Set up Slurm
  ansible.builtin.import_tasks: slurm.yml

- name: Set up the stores
  ansible.builtin.import_tasks: stores.yml

- name: Apply the changes before the examination
  ansible.builtin.meta: flush_handlers

# A node takes a moment to register.
- name: Examine the cluster as each account
  ansible.builtin.command:
    argv: [runuser, --login, "{{ item }}", --command, hermes-units doctor]
  loop: "{{ hermes_units_accounts }}"
  register: hermes_units_cluster_examined
  until: hermes_units_cluster_examined is succeeded
  retries: 3
  changed_when: false
  when: hermes_units_cluster_is_controller | bool and not ansible_check_mode
