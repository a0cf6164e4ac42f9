//! A vetted file that is written in place is held back, and meets the gate when it is finished.

use std::path::Path;

use super::Mirror;
use super::handle::Handle;
use crate::audit::Op;
use crate::disk::Disk;
use crate::gate::{Contents, Operation, Request, Requester, Stop, Survey};
use crate::sys::fs::{self, Stat};

impl Mirror {
    /// Lands or discards what the handle wrote, if it was held back.
    pub(super) fn land_held(&self, handle: &Handle) -> nix::Result<()> {
        let holder = handle
            .backing
            .read()
            .lease
            .as_ref()
            .filter(|lease| lease.take_held())
            .map(|lease| lease.holder());
        let Some(who) = holder else {
            return Ok(());
        };
        let _still = self.paths.read();
        let path = self.nodes.lock().path(handle.node);
        let Some(path) = path.ok().filter(|path| self.view.is_held(path)) else {
            return Ok(());
        };
        let landed = self.install_held(&who, &path);
        self.view.drop_held(&path);

        let mut nodes = self.nodes.lock();
        match &landed {
            Ok(real) => nodes.adopt(handle.node, real),
            Err(_) => {
                handle.displace();
                nodes.detach(handle.node);
            }
        }
        let (parent, name) = nodes.get(handle.node)?.place();
        let name = name.clone();
        drop(nodes);
        self.drop_attributes(handle.node);
        self.chores.doubt_name(parent, &name);
        landed.map(drop).map_err(Stop::errno)
    }

    fn install_held(&self, who: &Requester, path: &Path) -> Result<Stat, Stop> {
        let source = self.view.open(path)?;
        let like = fs::fstat(&source)?;
        let operation = Operation::Install {
            contents: Contents::File(&source),
            like: &like,
            replace: true,
        };
        let op = if self.view.real_kind(path).is_ok() {
            Op::Open
        } else {
            Op::Create
        };
        self.view.apply(&self.gate.admit(
            Request {
                op,
                ..Request::new(who, path, operation)
            },
            &self.view,
        )?)?;
        Ok(self.view.stat(path)?)
    }
}
