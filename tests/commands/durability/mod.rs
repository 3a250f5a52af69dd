//! What is stored survives crashes, full volumes, power cuts, and a backup and restore.

mod backups;
mod crashes;
mod volumes;
