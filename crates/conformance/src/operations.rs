//! The list of every operation's cases.

use crate::suite::Suite;
use crate::target::Target;
use crate::{eigh, mxfp4, qr, triangular};

pub(crate) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    triangular::cases(suite, target);
    qr::cases(suite, target);
    eigh::cases(suite, target);
    mxfp4::cases(suite, target);
}
