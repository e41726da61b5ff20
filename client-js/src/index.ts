/** The JavaScript client for Keyquay, a meeting place for programs. */

export { randomSecret } from "./bytes.js";
export { ClaimedError } from "./claim.js";
export { KeyquayError } from "./error.js";
export { Keyquay } from "./keyquay.js";
export { SigningKey } from "./signing.js";

export type { Route, Status } from "./about.js";
export type { Content, Value } from "./bytes.js";
export type { KeyRange, Registration, Share } from "./circle.js";
export type { Claim, ClaimOptions, Holder, HolderOptions } from "./claim.js";
export type { ErrorCode } from "./error.js";
export type { Follower, Handover } from "./follower.js";
export type { CallOptions, Options } from "./gateways.js";
export type { Grant, Group, GroupEntry } from "./group.js";
export type { Immutable } from "./immutable.js";
export type { Lease, LeaseOptions } from "./lease.js";
export type { GetOptions, Page, PageOptions, WatchEvent, WatchOptions } from "./listing.js";
export type { MemberEvent } from "./namespace-watch.js";
export type {
  Addresses,
  AddressesOptions,
  JoinOptions,
  LeaveOptions,
  Lookup,
  LookupOptions,
  Namespace,
  NamespaceMember,
} from "./namespace.js";
export type { Published, SignOptions } from "./publish.js";
export type { RoomEvent, RoomOptions, RoomView } from "./room-view.js";
export type { EnterOptions, Room, SendOptions } from "./room.js";
export type { GetSignedOptions, Signed } from "./signed.js";
export type { Entry, PutOptions, RemoveOptions, Removed, Stored, TtlOptions } from "./values.js";
