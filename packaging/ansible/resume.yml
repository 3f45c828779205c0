# ansible-playbook -i INVENTORY resume.yml
#
# Lifts each host's pause, and no account's own. Fails, naming the hosts, unless nothing is paused on any of them.
- name: Resume the fleet
  hosts: hermes_hosts
  become: true
  gather_facts: false
  ignore_unreachable: true
  ignore_errors: true
  tasks:
    - name: Resume the host
      ansible.builtin.command: hermes-units resume --json
      register: hermes_units_action
      failed_when: hermes_units_action.rc | default(1) not in [0, 75]
      changed_when: >-
        hermes_units_action.rc | default(1) in [0, 75]
        and (hermes_units_action.stdout | from_json).removed + (hermes_units_action.stdout | from_json).breakers != []

    - name: Report
      ansible.builtin.import_tasks: tasks/report.yml
      vars:
        hermes_units_want_paused: false
