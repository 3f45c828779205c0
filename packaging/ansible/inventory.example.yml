all:
  vars:
    hermes_units_deb: /srv/packages/hermes-units.deb
    hermes_units_accounts: [agent]
    hermes_units_config:
      max_concurrent: 4
      pools:
        night: {max_concurrent: 2, daily_max_cost: 25}
    hermes_units_journal_url: https://logs.example.org:19532
    hermes_units_journal_ca: /srv/pki/ca.pem
    hermes_units_collector_certificate: /srv/pki/logs.pem
    hermes_units_collector_key: /srv/pki/logs.key
  children:
    hermes_hosts:
      hosts:
        worker1.example.org:
        worker2.example.org:
    hermes_collector:
      hosts:
        logs.example.org:
