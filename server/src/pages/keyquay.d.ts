// The types of the built client beside this file, for the pages that import it.
export * from "../../../client-js/src/index.js";
