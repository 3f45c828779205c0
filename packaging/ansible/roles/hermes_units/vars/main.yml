hermes_units_trust: >-
  {{ '/etc/ssl/journal-upload-ca.pem' if hermes_units_journal_ca else '/etc/ssl/certs/ca-certificates.crt' }}
hermes_units_in_cluster: "{{ 'hermes_controller' in group_names or 'hermes_nodes' in group_names }}"
