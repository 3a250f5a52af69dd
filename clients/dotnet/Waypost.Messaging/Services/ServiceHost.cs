using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>Runs a service at its endpoints: those added here, or else those of the program's app.config.</summary>
public sealed class ServiceHost : IDisposable
{
    private readonly Type _type;
    private readonly Func<object> _createInstance;
    private readonly List<(Contract Contract, Endpoint Endpoint)> _endpoints = [];
    private readonly CancellationTokenSource _stop = new();

    /// <summary>Each call gets a new instance, which is then disposed, unless the class asks for <see cref="InstanceContextMode.Single"/>.</summary>
    public ServiceHost(Type serviceType, Func<object>? createInstance = null) =>
        (_type, _createInstance) = (serviceType, createInstance ?? (() => Activator.CreateInstance(serviceType)!));

    /// <summary>All calls share the instance, one at a time unless its class asks for <see cref="ConcurrencyMode.Multiple"/>.</summary>
    public ServiceHost(object singletonInstance)
        : this(singletonInstance.GetType()) => SingletonInstance = singletonInstance;

    /// <summary>An endpoint cannot go on, so the host has stopped. <see cref="Completion"/> has the cause.</summary>
    public event EventHandler? Faulted;

    public object? SingletonInstance { get; }

    public NodeConnection Node { get; set; } = NodeConnection.Default;

    /// <summary>In place of the program's own app.config.</summary>
    public ServiceConfiguration? Configuration { get; set; }

    /// <summary>Is told of failed calls, of outages, and of WCF's settings that have no effect. By default, standard error.</summary>
    public Action<string> Log { get; set; } = StandardError.Write;

    /// <summary>Once the host is open, this ends when it has stopped.</summary>
    public Task Completion { get; private set; } = Task.CompletedTask;

    public void AddServiceEndpoint(Type contract, string address) => AddServiceEndpoint(contract, new Endpoint(address));

    public void AddServiceEndpoint(Type contract, Endpoint endpoint) => _endpoints.Add(contract.IsAssignableFrom(_type)
        ? (Contract.Of(contract), endpoint)
        : throw new InvalidOperationException($"{_type.Name} does not implement {contract.Name}"));

    public void Open() => MessageQueue.Wait(OpenAsync());

    /// <summary>Creates the missing queues, publishes the contracts, and begins to handle calls.</summary>
    public async Task OpenAsync(CancellationToken cancellationToken = default)
    {
        if (!Completion.IsCompleted || _stop.IsCancellationRequested)
        {
            throw new InvalidOperationException("a host is opened once; make a new one");
        }

        if (_endpoints.Count == 0)
        {
            AddConfiguredEndpoints();
        }

        var service = new Service(_type, _createInstance, SingletonInstance, _endpoints.Select(one => one.Contract));
        try
        {
            service.Notes.Concat(_endpoints.SelectMany(one => one.Endpoint.Notes)).Distinct().ToList().ForEach(Log);
            Completion = ServeAsync(service, await OpenEndpointsAsync(service, cancellationToken).ConfigureAwait(false));
        }
        catch
        {
            service.Dispose();
            throw;
        }
    }

    /// <summary>Opens the host, and closes it when the token is cancelled.</summary>
    public async Task RunAsync(CancellationToken cancellationToken)
    {
        await OpenAsync(cancellationToken).ConfigureAwait(false);
        using (cancellationToken.Register(_stop.Cancel))
        {
            await Completion.ConfigureAwait(false);
        }
    }

    public void Close() => MessageQueue.Wait(CloseAsync());

    /// <summary>Waits until running handlers have finished and their results are stored.</summary>
    public Task CloseAsync()
    {
        _stop.Cancel();
        return Task.WhenAny(Completion);
    }

    public void Dispose() => Close();

    private void AddConfiguredEndpoints()
    {
        var contracts = _type.GetInterfaces().Where(one => one.Namespace != nameof(System)).ToList();
        foreach (var entry in (Configuration ?? ServiceConfiguration.OfProgram()).Services(_type))
        {
            var marked = contracts.FindAll(one => one.Has(WcfAttributes.ServiceContract));
            var fitting = (marked.Count > 0 ? marked : contracts)
                .FindAll(one => entry.Contract is null || Contract.Of(one).ConfigurationNames.Any(name => ServiceConfiguration.Fits(entry.Contract, name)));
            AddServiceEndpoint(
                fitting.Count == 1 ? fitting[0] : throw new InvalidOperationException($"{_type.Name} needs exactly one contract that fits the endpoint {entry.Name}"),
                entry.Endpoint);
        }
    }

    private async Task<List<(Listener Listener, Dispatcher Dispatcher)>> OpenEndpointsAsync(Service service, CancellationToken cancel)
    {
        var places = await Task.WhenAll(_endpoints.Select(one => Place.ReadAsync(Node, one.Endpoint.Address, cancel))).ConfigureAwait(false);
        var listeners = new Dictionary<(string?, string, string?), (Listener, Dispatcher)>();

        // A queue gets its settings from its own endpoint, not from that of a subqueue.
        foreach (var index in Enumerable.Range(0, places.Length).OrderBy(index => places[index].Subqueue is not null))
        {
            var ((contract, endpoint), place) = (_endpoints[index], places[index]);
            var key = (place.IsHere ? null : place.Host, place.Queue, place.Subqueue);
            if (listeners.ContainsKey(key))
            {
                throw new InvalidOperationException($"two endpoints listen on {endpoint.Address}, and each would poison the other's calls; give each contract a queue");
            }

            var admission = await Admission.OfAsync(Node, place, service.TakesAnyAddress, cancel).ConfigureAwait(false);
            listeners[key] = (new(Node, line => Log(line), endpoint, place, admission), new(service, contract, endpoint));
            await EndpointQueue.PrepareAsync(Node, place, endpoint, Log, cancel).ConfigureAwait(false);
            if (place is { IsHere: true, IsSystem: false, Subqueue: null } && endpoint.SerializationFormat is null)
            {
                await Node.CallAsync<object>(HttpMethod.Put, $"/v1/contract?queue={Uri.EscapeDataString(place.Queue)}", contract.Describe(), cancel).ConfigureAwait(false);
            }
        }

        return [.. listeners.Values];
    }

    private async Task ServeAsync(Service service, List<(Listener Listener, Dispatcher Dispatcher)> listeners)
    {
        using (service)
        {
            var workers = listeners.SelectMany(one => Enumerable.Range(0, one.Dispatcher.Workers).Select(_ => Task.Run(() => WorkAsync(one.Listener, one.Dispatcher))));
            await Task.WhenAll(workers).ConfigureAwait(false);
        }
    }

    private async Task WorkAsync(Listener listener, Dispatcher dispatcher)
    {
        try
        {
            await listener.WorkAsync(dispatcher.HandleAsync, _stop.Token).ConfigureAwait(false);
        }
        catch (Exception error) when (!_stop.IsCancellationRequested)
        {
            _stop.Cancel();
            Log($"the host of {_type.Name} has stopped: {error.Message}");
            _ = Task.Run(() => Faulted?.Invoke(this, EventArgs.Empty));
            throw;
        }
    }
}
