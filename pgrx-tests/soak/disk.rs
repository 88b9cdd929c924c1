//! A file system of its own for a server, which can lose all that has not been synced.
//!
//! A killed server's writes stay in the kernel's cache, so only this shows that a sync is missing.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use brisk_cluster::{Cluster, run};

/// The image is sparse.
const SIZE: u64 = 8 << 30;

pub struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    /// Moves a server's data onto a new one, and has the server sync its writes. Its log stays where it is.
    pub fn under(cluster: &Cluster) -> Self {
        let disk =
            Self { image: cluster.home().join("image"), folder: cluster.home().join("disk") };
        File::create(&disk.image).and_then(|image| image.set_len(SIZE)).unwrap();
        run(Command::new("mkfs.ext4").arg(&disk.image)).unwrap();
        fs::create_dir(&disk.folder).unwrap();
        disk.mount();

        cluster.connect("postgres").unwrap().batch_execute("ALTER SYSTEM SET fsync = on").unwrap();
        cluster.stop().unwrap();
        run(Command::new("mv").arg(cluster.data()).arg(&disk.folder)).unwrap();
        symlink(disk.folder.join("data"), cluster.data()).unwrap();
        run(Command::new("sync").arg("--file-system").arg(&disk.folder)).unwrap();
        cluster.start().unwrap();
        disk
    }

    fn mount(&self) {
        run(Command::new("mount").arg("-oloop").args([&self.image, &self.folder])).unwrap();
    }

    /// Loses what its server, which has crashed, had not synced.
    pub fn cut_power(&self, cluster: &Cluster) {
        let witness = self.folder.join("witness");
        fs::write(&witness, "not synced").unwrap();
        // The command stops whichever file system holds the folder.
        let [own, outer] =
            [&self.folder, &self.image].map(|path| fs::metadata(path).unwrap().dev());
        assert_ne!(own, outer, "the disk is not mounted");
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.folder)).unwrap();
        run(Command::new("umount").arg(&self.folder)).unwrap();
        self.mount();
        assert!(fs::read(&witness).unwrap_or_default().is_empty(), "nothing was lost");
        // Its removal may be lost too, and the process that it names may not have been reaped yet.
        let _ = fs::remove_file(cluster.data().join("postmaster.pid"));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Its server may still be running.
        let _ = run(Command::new("umount").arg("--lazy").arg(&self.folder));
    }
}
