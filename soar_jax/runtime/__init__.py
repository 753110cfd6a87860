"""What every layer stands on: errors, printing, files, locks, hosts, devices and signals."""
