- name: Refresh apt's lists
  ansible.builtin.apt:
    update_cache: true
    cache_valid_time: 3600
  changed_when: false
  when: hermes_units_update_cache | bool

- name: Install what the package recommends, and what Ansible needs to read a .deb
  ansible.builtin.apt:
    name: [dbus-user-session, git, logrotate, xz-utils]
    install_recommends: false

- name: Install from apt's sources
  ansible.builtin.apt:
    name: "{{ hermes_units_package }}"
  when: not hermes_units_deb

- name: Install from a file
  when: hermes_units_deb | length > 0
  block:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ hermes_units_deb }}"
        dest: /var/cache/hermes-units.deb
        mode: "0644"

    - name: Install the copy
      ansible.builtin.apt:
        deb: /var/cache/hermes-units.deb
