"""The build: config -> plan -> compile -> emit. `pipeline` is the place to start reading."""
