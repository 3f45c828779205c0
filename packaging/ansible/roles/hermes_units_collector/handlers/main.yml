# The service requires its socket, so this restarts both.
- name: Restart the collector
  ansible.builtin.systemd:
    name: systemd-journal-remote.socket
    daemon_reload: true
    state: restarted
