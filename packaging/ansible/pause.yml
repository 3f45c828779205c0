# ansible-playbook -i INVENTORY pause.yml -e '{"reason": "database migration", "stop_running": false}'
#
# Fails, naming the hosts, unless every host is known to be paused.
- name: Pause the fleet
  hosts: hermes_hosts
  become: true
  gather_facts: false
  ignore_unreachable: true
  ignore_errors: true
  tasks:
    # The reason goes through standard input, because the command module expands $NAME in arguments.
    - name: Pause the host
      ansible.builtin.shell:
        cmd: hermes-units pause --json --reason="$(cat)" {{ '--stop-running' if stop_running | default(false) | bool else '' }}
        stdin: "{{ reason | default('the fleet is paused') }}"
      register: hermes_units_action
      changed_when: >-
        hermes_units_action.rc | default(1) == 0 and (not (hermes_units_action.stdout | from_json).already_paused
        or (hermes_units_action.stdout | from_json).stopped | length > 0)

    - name: Report
      ansible.builtin.import_tasks: tasks/report.yml
      vars:
        hermes_units_want_paused: true
