"""Build time: config -> discover -> plan -> compile -> emit. `pipeline` is the place to start reading."""
