tag: v1
# When the migration and the check run, and how the check ends.
before: pre-upgrade
checkExitCode: 0
# When a Job announces the release, if ever.
after: ""
