hermes_units_trust: >-
  {{ '/etc/ssl/journal-upload-ca.pem' if hermes_units_journal_ca else '/etc/ssl/certs/ca-certificates.crt' }}
