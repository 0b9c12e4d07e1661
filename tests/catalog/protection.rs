//! A protected stream cannot be dropped.

use streambook::*;

use crate::support::*;

#[test]
fn a_protected_stream_keeps_its_name_and_its_data_until_it_is_unprotected() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(2)?;
        assert!(rig.protect_stream(&clicks()).run()?.protected);
        let head = rig.head();
        rig.protect_stream(&clicks()).run()?;
        assert_eq!(rig.head(), head);

        rig.increase_partitions(&clicks(), 3).run()?;
        rig.replace_stream_properties(&clicks(), [("k", "v")], 1).run()?;
        rig.reopen()?;
        assert_eq!(rig.refusal(rig.drop_stream(&clicks(), true)), ErrorCode::StreamProtected);
        assert_eq!(rig.stored_entries(&logs)?, 2);

        assert!(!rig.unprotect_stream(&clicks()).run()?.protected);
        assert!(rig.drop_stream(&clicks(), true).run()?);
        assert_eq!(rig.refusal(rig.protect_stream(&clicks())), ErrorCode::StreamPermanentlyDeleted);
        Ok(())
    })
}

#[test]
fn a_stream_can_be_protected_from_its_creation() -> Outcome {
    on_each_storage(|rig| {
        rig.create_stream(new_clicks(1).with_protected(true)).run()?;
        assert_eq!(rig.refusal(rig.drop_stream(&clicks(), false)), ErrorCode::StreamProtected);
        Ok(())
    })
}
