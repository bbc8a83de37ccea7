import { createElement, findElement } from "./elements.js";

const specification = await (await fetch("openapi.json")).json();

/** A `JSON.stringify` replacer that inlines the schema that a `$ref` points to. */
function resolveReference(_key, value) {
  return value?.$ref ? specification.components.schemas[value.$ref.split("/").at(-1)] : value;
}

function createDetails(title, schema) {
  if (!schema) return "";
  const json = JSON.stringify(schema, resolveReference, 2);
  return createElement("details", {}, createElement("summary", {}, title), createElement("pre", {}, json));
}

const getJsonSchema = (body) => body?.content?.["application/json"]?.schema;

for (const [path, operations] of Object.entries(specification.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    findElement("#routes").append(
      createElement("section", {},
        createElement("h2", {}, createElement("span", { class: "http-method" }, method.toUpperCase()), ` ${path}`),
        createElement("p", {}, operation.summary),
        createDetails("Parameters", operation.parameters.length && operation.parameters),
        createDetails("Request body", getJsonSchema(operation.requestBody)),
        createDetails("Response", getJsonSchema(operation.responses[200])),
      ),
    );
  }
}
