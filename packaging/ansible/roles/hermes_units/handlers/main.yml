- name: Restart the upload
  ansible.builtin.systemd:
    name: systemd-journal-upload.service
    daemon_reload: true
    state: restarted
