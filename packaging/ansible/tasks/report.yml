# Looks at every host again, and ends with one list of those that are not as wanted.
- name: Ask what is true now
  ansible.builtin.command: hermes-units status --json
  when: hermes_units_action is not unreachable
  register: hermes_units_status
  changed_when: false
  failed_when: hermes_units_status.rc | default(1) not in [0, 75]

- name: Judge the host
  vars:
    answered: "{{ hermes_units_status.rc | default(1) in [0, 75] }}"
    engaged: "{{ (hermes_units_status.stdout | from_json).sentinels | selectattr('engaged') | list if answered else [] }}"
    failure: "{{ hermes_units_action if hermes_units_action is failed else hermes_units_status }}"
  ansible.builtin.set_fact:
    hermes_units_problem: >-
      {%- if hermes_units_action is unreachable or hermes_units_status is unreachable -%}
        {{ inventory_hostname }}: UNREACHABLE, so its state is unknown
      {%- elif not answered or hermes_units_action is failed -%}
        {{ inventory_hostname }}: FAILED: {{ failure.stderr | default(failure.msg | default('no answer'), true) }}
      {%- elif hermes_units_want_paused and 'host' not in engaged | map(attribute='scope') | list -%}
        {{ inventory_hostname }}: NOT PAUSED
      {%- elif not hermes_units_want_paused and engaged | length > 0 -%}
        {{ inventory_hostname }}: STILL PAUSED by {{ engaged | map(attribute='path') | join(' and ') }}
      {%- endif -%}

- name: Name every host that is not as wanted
  run_once: true
  ignore_errors: false
  vars:
    problems: "{{ ansible_play_hosts_all | map('extract', hostvars, 'hermes_units_problem') | select | list }}"
  ansible.builtin.assert:
    that: problems | length == 0
    fail_msg: "{{ problems if problems else '' }}"
    success_msg: >-
      {{ 'Paused:' if hermes_units_want_paused else 'Nothing is paused on' }} {{ ansible_play_hosts_all | join(', ') }}
