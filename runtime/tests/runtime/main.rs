mod bundle;
mod checks;
mod cuda;
mod fixture;
mod launch;
mod recorder;
mod select;
mod view;
