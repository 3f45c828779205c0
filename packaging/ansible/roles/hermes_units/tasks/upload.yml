- name: Install systemd-journal-upload
  ansible.builtin.apt:
    name: systemd-journal-remote
    install_recommends: false

- name: Make the drop-in's directory
  ansible.builtin.file:
    path: /etc/systemd/system/systemd-journal-upload.service.d
    state: directory
    mode: "0755"

- name: Copy the authority's certificate
  ansible.builtin.copy:
    src: "{{ hermes_units_journal_ca }}"
    dest: "{{ hermes_units_trust }}"
    mode: "0644"
  when: hermes_units_journal_ca | length > 0
  notify: Restart the upload

# The upload would retry for ever, and the play would look well.
- name: Check that the collector answers
  ansible.builtin.uri:
    url: "{{ hermes_units_journal_url }}"
    ca_path: "{{ hermes_units_trust }}"
    status_code: 406 # Its answer to anything but an upload.
  when: not ansible_check_mode

- name: Point the upload at the collector
  ansible.builtin.template:
    src: upload.conf.j2
    dest: /etc/systemd/system/systemd-journal-upload.service.d/hermes-units.conf
    mode: "0644"
  notify: Restart the upload

- name: Start the upload
  ansible.builtin.systemd:
    name: systemd-journal-upload.service
    daemon_reload: true
    enabled: true
    state: started
