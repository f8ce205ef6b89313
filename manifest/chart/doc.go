// Package chart loads Helm charts and renders them to objects, with Helm's own engine.
// It is apart from package manifest so that only its users link Helm.
//
//	c, err := chart.Loader{}.Load(ctx, chart.Source{Chart: "oci://registry.example/charts/shop", Version: "^2"})
//	result, err := c.Render(ctx, chart.Options{Release: "shop", Namespace: "shop", Values: values})
//
// A chart need not be trusted. Its templates cannot read the environment, DNS or any file outside the chart.
// They run in a second process of the program, which can be stopped and is bounded in time and memory.
// That process ends while this package is initialized: it never reaches the program's main function.
//
// Errors about a chart's files are a [*manifest.Error], and quote neither a value nor what a lookup found in a Secret.
package chart
