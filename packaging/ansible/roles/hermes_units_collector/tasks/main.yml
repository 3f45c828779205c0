- name: Refresh apt's lists
  ansible.builtin.apt:
    update_cache: true
    cache_valid_time: 3600
  changed_when: false
  when: hermes_units_update_cache | bool

- name: Install systemd-journal-remote
  ansible.builtin.apt:
    name: systemd-journal-remote
    install_recommends: false

- name: Make the directories
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    mode: "{{ item.mode }}"
  loop:
    - {path: /etc/systemd/system/systemd-journal-remote.service.d, mode: "0755"}
    - {path: /etc/systemd/system/systemd-journal-remote.socket.d, mode: "0755"}
    - {path: /etc/ssl/journal-remote, mode: "0700"}

- name: Copy the key and the certificate
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: /etc/ssl/journal-remote/{{ item.key }}
    mode: "0600"
  diff: false
  loop: "{{ {'key': hermes_units_collector_key, 'cert': hermes_units_collector_certificate} | dict2items }}"
  when: not hermes_units_journal_url.startswith('http://')
  notify: Restart the collector

- name: Configure the collector
  ansible.builtin.template:
    src: "{{ item }}.conf.j2"
    dest: /etc/systemd/system/systemd-journal-remote.{{ item }}.d/hermes-units.conf
    mode: "0644"
  loop: [service, socket]
  notify: Restart the collector

- name: Listen
  ansible.builtin.systemd:
    name: systemd-journal-remote.socket
    daemon_reload: true
    enabled: true
    state: started
