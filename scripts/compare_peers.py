#!/usr/bin/env python3
"""Measures panewise beside other stream processors. `benches/peers/README.md` has the method."""

from peers import install, options

if __name__ == "__main__":
    chosen = options.parse()
    install.enter_python_environment()

    # Only that environment has the libraries which this needs.
    from peers import plan

    plan.run(chosen)
