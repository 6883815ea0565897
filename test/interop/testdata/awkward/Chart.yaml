apiVersion: v2
name: awkward
description: One of each thing that makes a chart hard to send to other clusters.
version: 1.0.0
