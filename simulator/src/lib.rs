//! Part of Warploom.
