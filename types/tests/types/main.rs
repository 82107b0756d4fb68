mod bind;
mod host_tensor;
mod number;
mod size;
