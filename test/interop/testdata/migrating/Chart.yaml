apiVersion: v2
name: migrating
description: A shop whose upgrades need a migration.
version: 1.0.0
