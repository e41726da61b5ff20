//! Bodies of the routes for rooms.

use super::{reply, request};
use crate::{AnyJson, MemberId};

request! {
    /// Someone who enters a room.
    pub struct EnterRequest {
        /// What the others are shown of the member, up to 1 KiB; null if absent.
        pub state: Option<AnyJson>,
        /// The secret that makes the member's id, as text; made up if absent.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
    }
}

request! {
    /// A message to a room.
    pub struct SendRequest {
        /// The message.
        pub data: AnyJson,
        /// The one member who is to get it; everyone if absent.
        pub to: Option<MemberId>,
        /// The sender's secret, as text. Without one, the message is from nobody.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
    }
}

request! {
    /// A member's new state.
    pub struct StateRequest {
        /// What the others are shown of the member, up to 1 KiB.
        pub state: AnyJson,
        /// The member's secret, as text.
        #[cfg_attr(feature = "openapi", schema(min_length = 1))]
        pub secret: Option<String>,
        /// The secret, as base64.
        #[cfg_attr(feature = "openapi", schema(format = Byte, min_length = 1))]
        pub secret_base64: Option<String>,
    }
}

reply! {
    /// A member of a room, and the data of the events `enter` and `state`.
    pub struct RoomMember {
        /// Its id.
        pub id: MemberId,
        /// What it shows of itself.
        pub state: AnyJson,
    }
}

reply! {
    /// Who is in a room.
    pub struct RoomReply {
        /// The members, in id order.
        pub members: Vec<RoomMember>,
    }
}

reply! {
    /// The data of the event `ready`.
    pub struct RoomReady {
        /// The caller's id, if it is a member.
        pub id: Option<MemberId>,
        /// Its secret, or null if that is not UTF-8.
        pub secret: Option<String>,
        /// The members, in id order.
        pub members: Vec<RoomMember>,
    }
}

reply! {
    /// The data of the event `leave`.
    pub struct RoomLeave {
        /// Who has left.
        pub id: MemberId,
    }
}

reply! {
    /// The data of the event `message`.
    pub struct RoomMessage {
        /// The member who sent it, or null if the sender gave no secret.
        pub from: Option<MemberId>,
        /// The message.
        pub data: AnyJson,
    }
}

reply! {
    /// Nothing more to say: the reply to a message or a state, and the data of the event `gap`.
    pub struct DoneReply {}
}
