// Strings are only ever inserted as text nodes or attribute values, so an id cannot inject markup.

export const findElement = (selector) => document.querySelector(selector);

export function createElement(tag, attributes, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace the children only if they differ, so that a refresh preserves focus and text selection. */
export function updateChildren(parent, children) {
  const isUnchanged = (child, index) => child.isEqualNode(parent.children[index]);
  if (children.length !== parent.children.length || !children.every(isUnchanged)) {
    parent.replaceChildren(...children);
  }
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
