- name: Run doctor as root and as each account
  ansible.builtin.command:
    argv: [runuser, -u, "{{ item }}", --, hermes-units, doctor, --json]
    chdir: /
  loop: "{{ (['root'] + hermes_units_accounts) | unique }}"
  register: hermes_units_doctor
  changed_when: false
  failed_when: not hermes_units_doctor.stdout | default('')

# A pause is an error to doctor, but a fleet is often paused in order to be changed.
- name: Fail on doctor's errors, and show its warnings
  vars:
    findings: "{{ (item.stdout | from_json).findings | selectattr('severity', 'in', ['error', 'warning']) | list }}"
  ansible.builtin.debug:
    msg: "{{ findings }}"
  when: findings | length > 0
  failed_when: findings | selectattr('severity', '==', 'error') | rejectattr('check', '==', 'pause') | list | length > 0
  loop: "{{ hermes_units_doctor.results }}"
  loop_control:
    label: "{{ item.item }}"
