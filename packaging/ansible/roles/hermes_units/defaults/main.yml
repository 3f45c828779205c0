# A built package on the control node. If empty, hermes_units_package comes from the host's apt sources.
hermes_units_deb: ""
hermes_units_package: hermes-units
hermes_units_update_cache: true

# The content of /etc/hermes-units/config.toml. If empty, the file is left alone.
hermes_units_config: {}
# The content of each /etc/hermes-units/jobs/NAME.toml, by name.
hermes_units_jobs: {}

# Existing accounts that run workers. They get linger, so that a logout does not end their runs.
hermes_units_accounts: []

# Write metrics for node_exporter's textfile collector.
hermes_units_metrics: false

# The collector, such as https://logs.example.org:19532. If empty, journal upload is left alone.
hermes_units_journal_url: ""
# On the control node: the authority that signed the collector's certificate. If empty, the host's own are trusted.
hermes_units_journal_ca: ""
