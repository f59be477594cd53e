//! The management client against the sandbox and real receivers. The tests are in `tests/`.
