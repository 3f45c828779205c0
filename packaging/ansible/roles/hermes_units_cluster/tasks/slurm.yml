- name: Make Slurm's config folder
  ansible.builtin.file:
    path: /etc/slurm
    state: directory
    mode: "0755"

# Before the packages, whose daemons would otherwise start without it.
- name: Write Slurm's config
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: /etc/slurm/{{ item }}
    mode: "0644"
  loop: [slurm.conf, cgroup.conf]
  notify: Restart Slurm

- name: Install munge, Slurm and ssh
  ansible.builtin.apt:
    name: >-
      {{ ['munge', 'slurm-client', 'openssh-client']
         + (['slurmctld', 'openssh-server'] if hermes_units_cluster_is_controller | bool else [])
         + (['slurmd'] if hermes_units_cluster_is_node | bool else []) }}
    install_recommends: false
    policy_rc_d: 101

- name: Read the controller's munge key
  ansible.builtin.slurp:
    src: /etc/munge/munge.key
  delegate_to: "{{ hermes_units_cluster_controller }}"
  run_once: true
  register: hermes_units_cluster_munge
  no_log: true

# As text, since Ansible would take raw bytes for UTF-8.
- name: Share the munge key
  ansible.builtin.shell:
    cmd: |
      set -e; umask 077; cd /etc/munge
      base64 -d >munge.new
      if cmp -s munge.new munge.key; then rm munge.new; else chown munge: munge.new; mv munge.new munge.key; echo new; fi
    stdin: "{{ hermes_units_cluster_munge.content }}"
  register: hermes_units_cluster_shared
  changed_when: hermes_units_cluster_shared.stdout == 'new'
  no_log: true
  notify: Restart Slurm

- name: Name this host's daemons
  ansible.builtin.set_fact:
    hermes_units_cluster_daemons: >-
      {{ ['munge'] + (['slurmctld'] if hermes_units_cluster_is_controller | bool else [])
         + (['slurmd'] if hermes_units_cluster_is_node | bool else []) }}

- name: Make the daemons' drop-in folders
  ansible.builtin.file:
    path: /etc/systemd/system/{{ item }}.service.d
    state: directory
    mode: "0755"
  loop: "{{ hermes_units_cluster_daemons[1:] }}"

- name: Have systemd restart a daemon that dies
  ansible.builtin.copy:
    dest: /etc/systemd/system/{{ item }}.service.d/hermes-units.conf
    content: |
      [Service]
      Restart=on-failure
      RestartSec=10
    mode: "0644"
  loop: "{{ hermes_units_cluster_daemons[1:] }}"
  notify: Restart Slurm

- name: Apply the changes
  ansible.builtin.meta: flush_handlers

- name: Start the daemons
  ansible.builtin.systemd:
    name: "{{ item }}"
    enabled: true
    state: started
  loop: "{{ hermes_units_cluster_daemons }}"
