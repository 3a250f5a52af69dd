using System.Text.RegularExpressions;
using System.Xml.Linq;

namespace Waypost.ServiceModel;

/// <summary>Finds the endpoints on queues in &lt;system.serviceModel&gt;, and gives each its binding.</summary>
internal sealed class ServiceModelReader(string path)
{
    private const string NetMsmq = BindingReader.NetMsmq;

    private static readonly Regex PrivateOrSystem = new(@"^[^/]*//[^/]*/(private\$?/|system\$)", RegexOptions.IgnoreCase | RegexOptions.CultureInvariant);
    private static readonly string[] EndpointAttributes =
    [
        "name", "address", "listenUri", "contract", "binding", "bindingConfiguration", "behaviorConfiguration", "bindingName",
        "bindingNamespace", "endpointConfiguration", "isSystemEndpoint", "kind", "listenUriMode",
    ];

    /// <summary>By kind and name, joined by a slash.</summary>
    private readonly Dictionary<string, (XElement Element, Endpoint Endpoint)> _bindings = new(StringComparer.OrdinalIgnoreCase);
    private readonly List<ConfiguredEndpoint> _endpoints = [];

    /// <summary>Those without a name, which WCF applies to every service or endpoint that names none.</summary>
    private List<XElement> _defaultBehaviors = [];

    public List<ConfiguredEndpoint> Read()
    {
        var sections = Sections();
        IEnumerable<XElement> Inside(string name) => sections.Where(section => section.Name.Is(name)).Elements();
        foreach (var binding in Inside("bindings").Where(group => BindingReader.KindOf(group.Name.LocalName) is not null).Named("binding"))
        {
            var (kind, name) = (binding.Parent!.Name.LocalName, binding.Text("name"));
            _bindings[$"{kind}/{name}"] = _bindings.ContainsKey($"{kind}/{name}")
                ? throw binding.Mistake($"a second {kind} is named \"{name}\"; rename one")
                : (binding, BindingReader.Read(binding));
        }

        var mapping = Inside("protocolMapping").LastOrDefault(add => IsNetMsmq($"{add.Text("scheme")}:"));
        foreach (var child in sections.Where(section => section.Name.Is("services", "client")).Elements())
        {
            if (child.Name.Is("service"))
            {
                ReadService(child, mapping);
            }
            else if (child.Name.Is("endpoint") && child.Parent!.Name.Is("client"))
            {
                ReadEndpoint(child, null, null);
            }
        }

        return _endpoints;
    }

    private static bool IsNetMsmq(string? address) => address?.StartsWith("net.msmq:", StringComparison.OrdinalIgnoreCase) == true;

    private static string? QueuedKind(XElement endpoint) => endpoint.Text("binding") is var name && BindingReader.KindOf(name) is not null ? name : null;

    private List<XElement> Sections()
    {
        var root = ConfigurationXml.Load(path);
        if (!root.Name.Is("configuration"))
        {
            throw root.Mistake($"the root is <{root.Name.LocalName}>; give a file with <configuration>");
        }

        XElement[] places = [root, .. root.Named("location").Where(place => place.Text("path") is null or ".")];
        _defaultBehaviors = [.. places.Named("system.serviceModel").Named("behaviors").Elements().Named("behavior").Where(one => one.Given("name") is null)];
        var sections = new List<XElement>();
        foreach (var section in places.Named("system.serviceModel").Elements().Where(one => one.Name.Is("bindings", "protocolMapping", "services", "client")))
        {
            sections.Add(sections.Exists(earlier => earlier.Name.Is(section.Name.LocalName))
                ? throw section.Mistake($"<{section.Name.LocalName}> is there twice; merge them")
                : section.Given("configSource") is { } source ? Include(source, section.Name.LocalName) : section);
        }

        return sections;
    }

    /// <summary>As in .NET, the file must lie in the configuration's folder or below it.</summary>
    private XElement Include(XAttribute source, string section)
    {
        var relative = source.Value.Trim().Replace('\\', '/');
        if (Path.IsPathRooted(relative) || relative.Split('/').Any(part => part == ".."))
        {
            throw source.Mistake("leaves the configuration's folder; move the file into it");
        }

        try
        {
            var root = ConfigurationXml.Load(Path.Combine(Path.GetDirectoryName(path) ?? "", relative));
            return root.Name.Is(section) ? root : throw root.Mistake($"the root of this file must be <{section}>");
        }
        catch (ServiceConfigurationException error) when (error.Line is null)
        {
            throw source.Mistake($"cannot be used: {error.Message}");
        }
    }

    private void ReadService(XElement service, XElement? mapping)
    {
        var bases = service.Named("host").Named("baseAddresses").Named("add").Where(add => IsNetMsmq(add.Text("baseAddress"))).ToList();
        if (bases.Count > 1)
        {
            throw bases[1].Given("baseAddress")!.Mistake("is the service's second net.msmq base; keep one");
        }

        var baseAddress = bases.FirstOrDefault()?.Text("baseAddress");
        foreach (var endpoint in service.Named("endpoint"))
        {
            ReadEndpoint(endpoint, service, baseAddress);
        }

        if (baseAddress is not null && !service.Named("endpoint").Any())
        {
            Add(bases[0], service, Binding(mapping?.Text("binding") ?? NetMsmq, mapping?.Given("bindingConfiguration"), isClient: false).At(baseAddress));
        }
    }

    private void ReadEndpoint(XElement element, XElement? service, string? baseAddress)
    {
        var written = element.Text("listenUri") ?? element.Text("address") ?? "";
        if (QueuedKind(element) is not { } kind)
        {
            if (IsNetMsmq(written))
            {
                throw element.Mistake("an endpoint on a queue needs binding=\"netMsmqBinding\"; others, such as customBinding, are not read");
            }

            return;
        }

        if (element.OwnAttributes().FirstOrDefault(attribute => !attribute.Name.Is(EndpointAttributes)) is { } unknown)
        {
            throw unknown.Unknown();
        }

        var address = written.Contains(":") ? written
            : baseAddress is null || BindingReader.KindOf(kind) != NetMsmq ? throw element.Mistake(
                $"the address \"{written}\" is relative, and there is no net.msmq base address to join it to; write net.msmq://MACHINE/private/QUEUE")
            : written.Length == 0 ? baseAddress
            : $"{baseAddress.TrimEnd('/')}/{written.TrimStart('/', '\\')}";
        Add(element, service, Binding(kind, element.Given("bindingConfiguration"), isClient: service is null).At(address));
    }

    private Endpoint Binding(string kind, XAttribute? name, bool isClient)
    {
        if (!_bindings.TryGetValue($"{kind}/{name?.Value.Trim()}", out var binding))
        {
            return name is null ? BindingReader.Defaults(kind) : throw name.Mistake($"names no binding under <{kind}>; add it, or correct it");
        }

        var endpoint = binding.Endpoint.At("");
        endpoint.DeadLetterQueue = isClient ? BindingReader.DeadLetterQueue(binding.Element) : null;
        return endpoint;
    }

    private IEnumerable<string> ServiceNotes(XElement service) => BehaviorNotes(service, "serviceBehaviors").Concat(
        service.Named("endpoint").Where(endpoint => QueuedKind(endpoint) is null).Select(endpoint =>
            endpoint.Note($"the {endpoint.Text("binding")} endpoint \"{endpoint.Text("address")}\" is not served: this host listens only on queues")));

    private IEnumerable<string> BehaviorNotes(XElement owner, string group) => owner.Given("behaviorConfiguration") is { } named
        ? [named.Note("has no effect: behaviours are not run")]
        : _defaultBehaviors.Where(behavior => behavior.Parent!.Name.Is(group)).Elements()
            .Select(element => element.Note($"<{element.Name.LocalName}> has no effect: behaviours are not run"));

    private void Add(XElement element, XElement? service, Endpoint endpoint)
    {
        // The node checks the rest of an address when it is used.
        if (IsNetMsmq(endpoint.Address) && !PrivateOrSystem.IsMatch(Uri.UnescapeDataString(endpoint.Address)))
        {
            throw element.Mistake($"{endpoint.Address} names a public queue, which needs Active Directory; write net.msmq://MACHINE/private/QUEUE");
        }

        var (contract, serviceName) = (element.Text("contract"), service?.Text("name"));
        var name = element.Text("name") ?? contract ?? serviceName ?? throw element.Mistake("the endpoint needs a name or a contract");
        endpoint.Notes = [.. endpoint.Notes, .. BehaviorNotes(element, "endpointBehaviors"), .. service is null ? [] : ServiceNotes(service)];
        _endpoints.Add(new(endpoint, service is null, name, contract, serviceName));
    }
}
