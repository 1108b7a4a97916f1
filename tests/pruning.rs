//! Nothing in the home grows for ever.
