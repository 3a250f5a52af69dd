using System.Reflection;
using System.Transactions;
using static Waypost.ServiceModel.WcfAttributes;

namespace Waypost.ServiceModel;

/// <summary>A service class as its behaviours say to run it: on which instance, how many calls at once, and in which transaction.</summary>
internal sealed class Service : IDisposable
{
    private readonly Type _type;
    private readonly Func<object> _create;
    private readonly object? _shared;
    private readonly bool _ownsShared;
    private readonly TransactionOptions _scopeOptions;

    /// <summary>Held while a call runs on the shared instance, whichever endpoint it came through.</summary>
    private readonly SemaphoreSlim? _turn;

    /// <summary>The operations whose handlers ask for a <see cref="TransactionScope"/>.</summary>
    private readonly HashSet<Operation> _scoped = [];

    public Service(Type type, Func<object> create, object? instance, IEnumerable<Contract> contracts)
    {
        (_type, _create) = (type, create);
        Notes = [.. type.Unhonoured()];
        foreach (var contract in contracts)
        {
            Notes.AddRange(contract.Notes);
            contract.Operations.Values.ToList().ForEach(ReadBehavior);
        }

        _scopeOptions = new()
        {
            IsolationLevel = Enum.TryParse(Behavior("TransactionIsolationLevel"), out IsolationLevel level) && level != IsolationLevel.Unspecified
                ? level
                : IsolationLevel.Serializable,
            Timeout = Behavior("TransactionTimeout") is { } timeout
                ? TimeSpan.Parse(timeout, System.Globalization.CultureInfo.InvariantCulture)
                : TransactionManager.DefaultTimeout,
        };
        _ownsShared = instance is null && Behavior(nameof(InstanceContextMode)) == nameof(InstanceContextMode.Single);
        _shared = _ownsShared ? create() : instance;
        _turn = _shared is not null && Behavior(nameof(ConcurrencyMode)) != nameof(ConcurrencyMode.Multiple) ? new(1) : null;
    }

    /// <summary>What its attributes ask for and do not get.</summary>
    public List<string> Notes { get; }

    public bool RunsOneAtATime => _turn is not null;

    /// <summary>WCF's mark of a service that reads a dead-letter queue, whose messages are addressed to other queues.</summary>
    public bool TakesAnyAddress => Behavior(nameof(AddressFilterMode)) == nameof(AddressFilterMode.Any);

    public async Task InvokeAsync(Operation operation, object?[] values, OperationContext context, CancellationToken stop)
    {
        await (_turn?.WaitAsync(stop) ?? Task.CompletedTask).ConfigureAwait(false);
        try
        {
            using var scope = !_scoped.Contains(operation) ? null
                : operation.IsAsync ? new TransactionScope(TransactionScopeOption.RequiresNew, _scopeOptions, TransactionScopeAsyncFlowOption.Enabled)
                : new TransactionScope(TransactionScopeOption.RequiresNew, _scopeOptions);
            if (scope is not null && !context.EnterScope())
            {
                return;
            }

            var instance = _shared ?? _create();
            using (_shared is null ? instance as IDisposable : null)
            {
                await operation.Invoke(instance, values, stop).ConfigureAwait(false);
            }

            context.ThrowIfScopeAborted();
            scope?.Complete();
        }
        finally
        {
            _turn?.Release();
        }
    }

    public void Dispose()
    {
        _turn?.Dispose();
        if (_ownsShared)
        {
            (_shared as IDisposable)?.Dispose();
        }
    }

    private string? Behavior(string setting) => _type.Setting(ServiceBehavior, setting);

    private void ReadBehavior(Operation operation)
    {
        var handler = HandlerOf(operation.Method);
        Notes.AddRange(handler.Unhonoured());
        if (handler.Setting(OperationBehavior, "TransactionAutoComplete") == bool.FalseString)
        {
            throw new InvalidOperationException(
                $"{_type.Name}.{handler.Name} has TransactionAutoComplete = false, but each call commits by itself; put what belongs together in one call");
        }

        if (handler.Setting(OperationBehavior, "TransactionScopeRequired") == bool.TrueString && _scoped.Add(operation))
        {
            Notes.Add($"the TransactionScope of {_type.Name}.{handler.Name} commits before its call is settled, so a crash in between repeats the call, unless an inbox is set");
        }
    }

    /// <summary>A host that makes its instances through a factory may know only their interface.</summary>
    private MethodInfo HandlerOf(MethodInfo operation)
    {
        if (_type.IsInterface)
        {
            return operation;
        }

        var map = _type.GetInterfaceMap(operation.DeclaringType!);
        return map.TargetMethods[Array.IndexOf(map.InterfaceMethods, operation)];
    }
}
