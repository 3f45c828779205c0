- name: Install the package
  ansible.builtin.import_tasks: package.yml

# Ansible validates the new file in a mount namespace where it is the host's config, so a mistake never gets there.
- name: Write the host's config
  ansible.builtin.template:
    src: settings.toml.j2
    dest: /etc/hermes-units/config.toml
    mode: "0644"
    validate: >-
      unshare --mount sh -ec 'mount -t tmpfs tmpfs /etc/hermes-units;
      cp "$0" /etc/hermes-units/config.toml; hermes-units config' %s
  vars:
    hermes_units_table: "{{ ({'cluster_store': 'hermes-store:store'} if hermes_units_in_cluster | bool else {}) | combine(hermes_units_config) }}"
  when: hermes_units_config | length > 0 or hermes_units_in_cluster | bool

- name: Write the job files
  ansible.builtin.template:
    src: settings.toml.j2
    dest: /etc/hermes-units/jobs/{{ item.key }}.toml
    mode: "0644"
    validate: hermes-units config --job %s
  vars:
    hermes_units_table: "{{ item.value }}"
  loop: "{{ hermes_units_jobs | dict2items }}"
  loop_control:
    label: "{{ item.key }}"

- name: Enable linger
  ansible.builtin.command:
    argv: [loginctl, enable-linger, "{{ item }}"]
    creates: /var/lib/systemd/linger/{{ item }}
  loop: "{{ hermes_units_accounts }}"

- name: Switch the metrics timer
  ansible.builtin.systemd:
    name: hermes-units-metrics.timer
    enabled: "{{ hermes_units_metrics | bool }}"
    state: "{{ 'started' if hermes_units_metrics | bool else 'stopped' }}"

- name: Keep the journal across reboots
  ansible.builtin.command:
    cmd: sh -ec 'mkdir /var/log/journal; systemd-tmpfiles --create --prefix /var/log/journal; journalctl --flush'
    creates: /var/log/journal

- name: Upload the journal
  ansible.builtin.import_tasks: upload.yml
  when: hermes_units_journal_url | length > 0

- name: Apply the changes before the examination
  ansible.builtin.meta: flush_handlers

# A cluster is examined as a whole, from its controller.
- name: Examine the host
  ansible.builtin.import_tasks: doctor.yml
  when: not ansible_check_mode and not hermes_units_in_cluster | bool
