using System.Reflection;
using System.Runtime.Serialization;

namespace Waypost.ServiceModel;

/// <summary>A configuration that cannot be used. The message names file, line and cause.</summary>
[Serializable]
public sealed class ServiceConfigurationException : Exception
{
    public ServiceConfigurationException(string file, int? line, string cause)
        : base($"{file}{(line is null ? "" : $", line {line}")}: {cause}") => Line = line;

    private ServiceConfigurationException(SerializationInfo info, StreamingContext context)
        : base(info, context) => Line = (int?)info.GetValue(nameof(Line), typeof(object));

    public int? Line { get; }

    public override void GetObjectData(SerializationInfo info, StreamingContext context)
    {
        base.GetObjectData(info, context);
        info.AddValue(nameof(Line), Line);
    }
}

/// <summary>An endpoint as a file declares it.</summary>
public sealed class ConfiguredEndpoint
{
    internal ConfiguredEndpoint(Endpoint endpoint, bool isClient, string name, string? contract, string? service) =>
        (Endpoint, IsClient, Name, Contract, Service) = (endpoint, isClient, name, contract, service);

    public Endpoint Endpoint { get; }

    public bool IsClient { get; }

    /// <summary>Its name, else its contract, else its service.</summary>
    public string Name { get; }

    public string? Contract { get; }

    public string? Service { get; }
}

/// <summary>The endpoints on queues in a WCF app.config or web.config.</summary>
public sealed class ServiceConfiguration
{
    private readonly string _path;

    private ServiceConfiguration(string path) => (_path, Endpoints) = (path, new ServiceModelReader(path).Read());

    /// <summary>In the file's order.</summary>
    public IReadOnlyList<ConfiguredEndpoint> Endpoints { get; }

    public static ServiceConfiguration Load(string path) => new(path);

    /// <summary>The App.config that the build has copied beside the program.</summary>
    public static ServiceConfiguration OfProgram() => Load(ProgramFile);

    internal static string ProgramFile =>
#if NET
        Path.Combine(AppContext.BaseDirectory, $"{Assembly.GetEntryAssembly()?.GetName().Name}.dll.config");
#else
        AppDomain.CurrentDomain.SetupInformation.ConfigurationFile;
#endif

    /// <summary>Where the file is silent, replaces Fault by Move, and lifts the limits of one day to live and of 64 KiB.</summary>
    public ServiceConfiguration WithWaypostDefaults()
    {
        foreach (var entry in Endpoints)
        {
            entry.Endpoint.WcfDefaults = false;
        }

        return this;
    }

    /// <summary>The endpoint to call that has one of these as its name or contract.</summary>
    public Endpoint Client(params string[] names) => Find(true, names);

    /// <summary>The endpoint to listen on that has one of these as its name, contract or service.</summary>
    public Endpoint Service(params string[] names) => Find(false, names);

    /// <summary>A name also fits one that has a namespace before it.</summary>
    internal static bool Fits(string? written, string name) => $".{written}".EndsWith($".{name.Trim()}", StringComparison.OrdinalIgnoreCase);

    internal List<ConfiguredEndpoint> Services(Type service) =>
        new[] { service.Setting(WcfAttributes.ServiceBehavior, "ConfigurationName"), service.FullName?.Replace('+', '.'), service.Name }.OfType<string>()
            .Select(name => Endpoints.Where(entry => Fits(entry.Service, name)).ToList())
            .FirstOrDefault(found => found.Count > 0)
        ?? throw new ServiceConfigurationException(_path, null, $"it has no service {service.FullName} with an endpoint on a queue; add one");

    private Endpoint Find(bool isClient, string[] names)
    {
        var all = Endpoints.Where(entry => entry.IsClient == isClient).ToList();
        var found = names.SelectMany(name => new[]
        {
            all.FindAll(entry => entry.Name.Equals(name.Trim(), StringComparison.OrdinalIgnoreCase)),
            all.FindAll(entry => Fits(entry.Contract, name) || Fits(entry.Service, name)),
        }).FirstOrDefault(fitting => fitting.Count > 0);
        var (role, wanted) = (isClient ? "client" : "service", names.FirstOrDefault());
        string Listed() => string.Join(", ", (found ?? all).Select(entry => entry.Name));
        return found?.Count == 1 ? found[0].Endpoint : throw new ServiceConfigurationException(
            _path,
            null,
            all.Count == 0 ? $"it has no {role} endpoint on a queue; add one"
                : found is null ? $"it has no {role} endpoint \"{wanted}\"; there are {Listed()}"
                : $"\"{wanted}\" fits several {role} endpoints ({Listed()}); use a name that only one has");
    }
}
