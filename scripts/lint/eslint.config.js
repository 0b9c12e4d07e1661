import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  // The page's tests run in Node.js, and hand functions to the browser.
  { files: ["scripts/**"], languageOptions: { globals: globals.node } },
];
