//! The model, through its public interface.

mod catch_up;
mod errors;
mod fold;
mod properties;
mod protojson;
mod v0_3;
mod validation;
