# Running jobs outlive this.
- name: Restart Slurm
  ansible.builtin.systemd:
    name: "{{ item }}"
    state: restarted
    daemon_reload: true
  loop: "{{ hermes_units_cluster_daemons }}"

- name: Reload sshd
  ansible.builtin.systemd:
    name: ssh
    state: reloaded
